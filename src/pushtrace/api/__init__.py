"""What the verbs do, as functions. The command line prints the same answers that these return."""
