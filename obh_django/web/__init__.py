"""The views, the pages that a customer sees, and where the customer goes next."""
