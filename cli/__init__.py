"""The command line. Each command imports what it needs when it runs, to start quickly."""

# The options of `init` that name the shop's files.
INPUTS = ("catalog", "clicks", "labels", "users", "rules", "synonyms", "dictionary")
