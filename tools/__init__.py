"""Programs for developers. They are not installed with the package."""
