"""What SQLite and PostgreSQL share. The queries block, and run in the threads of `threaded`."""
