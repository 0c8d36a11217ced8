"""What everything else builds on: errors, jobs, records, files and arrays."""
