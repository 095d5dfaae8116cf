"""The implementation of `ingest`: reads files in batches and sends the runs to a local or remote bank."""
