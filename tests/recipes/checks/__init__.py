"""Django tests that are copied into the README's shop, each beside the recipe that it tries."""
