"""Learns the assembler's table of encodings from compiled code, with nvdisasm as the oracle."""
