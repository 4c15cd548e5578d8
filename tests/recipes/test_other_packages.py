"""The recipes that need other packages. `.ci/recipes` installs them."""

import re
import sys
from importlib.metadata import distribution

import pytest

from obh_django.testing.standalone import serve_shop
from tests.helpers import ROOT, free_port, wait_until
from tests.recipes.readme_shop import (
    ENV,
    Customer,
    add_blocks,
    make_shop,
    manage,
    run_checks,
    section,
    serving,
)

pytestmark = pytest.mark.recipes

MAKE_TENANTS = """
from django_tenants.utils import tenant_context

for name, domain, merchant in {tenants!r}:
    tenant = Tenant.objects.create(schema_name=name, zarinpal_merchant_id=merchant)
    Domain.objects.create(tenant=tenant, domain=domain)
    with tenant_context(tenant):
        Order.objects.bulk_create([Order(total=250_000), Order(total=250_000)])
"""


def test_the_recipes_work_with_rest_framework_django_csp_and_maintenance_mode(tmp_path):
    project = make_shop(tmp_path)
    add_blocks((ROOT / "docs/mobile.md").read_text(), project)
    add_blocks(section("docs/recipes.md", "A Content-Security-Policy"), project)
    one_process = section("docs/production.md", "One web process")
    add_blocks(one_process.replace("```python\n", "```python\n# mysite/settings.py\n"), project)
    run_checks(project, "mobile", "middleware")


def test_each_tenant_takes_and_recovers_its_own_payments(tmp_path, postgres):
    project, port = make_shop(tmp_path), free_port()
    manage(project, "startapp", "tenants")
    recipe = section("docs/recipes.md", "django-tenants")
    add_blocks(recipe.replace("https://", "http://").replace("}/obh/", f"}}:{port}/obh/"), project)
    account = re.search("Pass `(account=.*?)` to every", recipe)[1]
    views = project / "shop/views.py"
    views.write_text(views.read_text().replace("**back", f"{account}, **back"))
    # Two names for this machine serve as the tenants' domains.
    domains = {"tea": "127.0.0.1", "books": "localhost"}

    with serve_shop(f"http://127.0.0.1:{port}/obh/", 0) as stand_ins, Customer() as customer:
        zarinpal = stand_ins.banks["zarinpal"]
        tenants = [(name, domains[name], zarinpal.settings(name)["ZARINPAL_MERCHANT_ID"]) for name in domains]
        env = ENV | {
            "OBH_ZARINPAL_URL": zarinpal.url,
            "OBH_SIMULATOR": "true",
            "PGHOST": postgres.hostname,
            "PGPORT": str(postgres.port or 5432),
            "PGUSER": postgres.username,
            "PGPASSWORD": postgres.password or "",
        }
        settings = project / "mysite/settings.py"
        settings.write_text(settings.read_text().replace('"NAME": "shop"', f'"NAME": "{postgres.path[1:]}"'))
        manage(project, "makemigrations", "shop", "tenants", env=env)
        manage(project, "migrate", env=env)
        manage(project, "shell", "-c", MAKE_TENANTS.format(tenants=tenants), env=env)

        def paid(order):
            pages = [customer.get(f"http://{domain}:{port}/orders/{order}/") for domain in domains.values()]
            return ["Paid. Thank you!" in page.text for page in pages]

        with serving(sys.executable, "manage.py", "runserver", str(port), "--noreload", cwd=project, env=env):
            customer.get(customer.pay(f"http://localhost:{port}/orders/1/"))
            assert paid(1) == [False, True]

            zarinpal.faults.inject("lost_answer", times=None, on="verify")
            for callback in [customer.pay(f"http://{each}:{port}/orders/2/") for each in domains.values()]:
                customer.get(callback, allow_redirects=False)
            zarinpal.faults.clear()
            assert paid(2) == [False, False]

            def run_cron():
                manage(project, "retry_tenants", env=env)
                return paid(2) == [True, True]

            wait_until(run_cron, seconds=120)

    kept = [each.merchant for each in zarinpal.payments.values() if each.is_kept]
    assert kept[0] == kept[2] != kept[1]


@pytest.mark.parametrize(
    ("theirs", "ours"), [("ZARINPAL", "zarinpal"), ("BMI", "sadad"), ("MELLAT", "mellat")]
)
def test_the_moving_guide_maps_every_setting_that_az_requires(obh, theirs, ours):
    source = distribution("az-iranian-bank-gateways").locate_file(f"azbankgateways/banks/{theirs.lower()}.py")
    required = re.findall(r"\w+", re.search(r"for item in \[(.*)\]", source.read_text())[1])
    rows = re.findall(rf"^\| `{theirs}`: `(\w+)` \| `OBH_(\w+)`", (ROOT / "docs/moving.md").read_text(), re.M)
    assert [name for name, _ in rows] == required
    assert {name for _, name in rows} <= {*obh.banks[ours].settings(), "SIMULATOR"}
