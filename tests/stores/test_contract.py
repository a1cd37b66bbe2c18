from tether_actors.testing import StoreContract


class TestOurStores(StoreContract):
    """The `store` fixture gives each of the three in turn."""
