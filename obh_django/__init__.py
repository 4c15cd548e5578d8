"""Take payments with OBH from Django: none lost, none fulfilled twice."""
