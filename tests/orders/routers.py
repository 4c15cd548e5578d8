class StaleReplicaRouter:
    """Keeps payments in a database of their own, and reads them from one that never catches up."""

    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label == "obh_django" else "default"

    def db_for_write(self, model, **hints):
        return "payments" if model._meta.app_label == "obh_django" else "default"

    def allow_migrate(self, db, app_label, **hints):
        return (app_label == "obh_django") == (db != "default")
