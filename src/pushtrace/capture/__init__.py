"""Starting a program under the preload library."""
