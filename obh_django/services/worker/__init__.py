"""`retry-pending`: the work that is due, a pass over it, and whether all is well."""
