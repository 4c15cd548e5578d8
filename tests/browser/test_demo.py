import socket

import pytest

from tests.browser.conftest import BANKS, Demo, buy, check_out, pay_at_the_bank

pytestmark = pytest.mark.browser
PRICE = 3_200_000


@pytest.mark.parametrize("bank", BANKS)
def test_a_payment_whose_verify_answer_is_lost_ends_paid_once(demo, page, bank):
    order = buy(page)
    demo.fault("lost_answer", on="verify")
    check_out(page, bank)
    pay_at_the_bank(page)
    page.wait_for_url("/orders/**")
    assert (demo.kept(order), demo.shipments(order)) == (PRICE, 1)


def test_the_demo_stops_on_ctrl_c_and_runs_again(tmp_path):
    demo = Demo(tmp_path)
    for _ in range(2):
        with demo.running():
            assert len(demo.rows("SELECT id FROM shop_product")) == 4
        for port in demo.ports:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
