"""Other frameworks' stores, kept in ours. Each module needs an extra of its own."""
