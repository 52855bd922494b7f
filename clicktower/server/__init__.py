"""The HTTP server and its search page. Importing this package loads nothing."""
