"""Take payments through Iranian banks from Django: none lost, none fulfilled twice."""
