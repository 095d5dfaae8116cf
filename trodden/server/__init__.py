"""The embedded Postgres, the broker transport and the processes of `up`."""
