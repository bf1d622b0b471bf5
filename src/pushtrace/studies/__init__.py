"""The published experiments, for this machine's GPU. They return data and print nothing."""
