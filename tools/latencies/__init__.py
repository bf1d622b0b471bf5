"""Learns the table of latencies that `pushtrace sass check` uses from the compiler's own code."""
