"""A throwaway PostgreSQL cluster."""
