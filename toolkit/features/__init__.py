"""One folder for each thing that samerun does. docs/architecture.md lists their files."""
