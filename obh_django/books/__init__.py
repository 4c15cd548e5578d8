"""The figures and files that the admin and `obh_export` give. All of this is private, and only reads."""
