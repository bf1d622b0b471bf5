"""The assembler: from a listing to a cubin for sm_90."""
