import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(name="GiftOrder", fields=[], options={"proxy": True}, bases=("orders.order",)),
        migrations.CreateModel(
            name="ShoeOrder",
            fields=[
                (
                    "order_ptr",
                    models.OneToOneField(
                        auto_created=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        parent_link=True,
                        primary_key=True,
                        serialize=False,
                        to="orders.order",
                    ),
                ),
            ],
            bases=("orders.order",),
        ),
    ]
