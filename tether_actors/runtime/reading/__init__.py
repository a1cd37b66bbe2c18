"""Reading logs, stored or live, without owning them."""
