"""The figures and files that the admin, `obh_export` and `obh_compare` give. All of this is private, and only reads."""
