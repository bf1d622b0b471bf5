"""A study's results as tables and as plots. Only the modules named `*_plot` and `canvas` need matplotlib."""
