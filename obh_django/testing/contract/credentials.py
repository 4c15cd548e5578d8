"""Each account's own credentials, wrong ones, and secrets."""

import time
from contextlib import suppress
from unittest import mock

from django.apps import apps
from django.db import router
from django.test import override_settings

from obh_django import services
from obh_django.accounts import Account
from obh_django.exceptions import ReconciliationError, ServiceRefused
from obh_django.providers import Unclear, boundary
from obh_django.providers.provider import Channel
from obh_django.providers.registry import BANKS
from obh_django.testing.contract.base import ContractCase


class CredentialTests(ContractCase):
    def test_each_account_is_paid_through_its_own_credentials(self) -> None:
        self.obh.add_account("branch", self.bank)
        accounts = ["default", "branch"]
        self.assertEqual([self.books(self.paid(account=name)[1]).merchant for name in accounts], accounts)

    def test_wrong_credentials_reject_no_payment_and_are_sent_once_a_minute(self) -> None:
        attempts, sent = [self.prepare() for _ in range(3)], []
        with self._as_a_stranger():
            for seconds in (0, 30, 31):
                self.run_worker(after=seconds)
                for attempt in attempts:
                    with self.assertRaises(ServiceRefused):
                        services.sync_payment(attempt)
                sent.append(len(self.obh.calls))
        self.assertEqual(sent, [1, 1, 2], "Gateways lock an account that keeps sending wrong credentials.")
        self.assert_still_open(attempt)

    def test_a_payment_survives_wrong_credentials_at_its_verify(self) -> None:
        if not self.stand_in.names_bad_credentials:
            self.skipTest("The bank answers wrong credentials as it does an unknown payment.")
        attempt, tab = self.at_the_bank()
        with self._as_a_stranger():
            tab.pay().come_back()
        self.assert_still_open(attempt)
        self.run_worker(after=61)
        self.assert_paid_once(attempt, tab)

    def test_a_ping_tells_right_credentials_from_wrong(self) -> None:
        if not BANKS[self.bank].defines("ping"):
            self.skipTest("The provider has no ping.")
        self.assertNotIsInstance(self._ping(), Exception)
        with self._as_a_stranger():
            self.assertIsInstance(self._ping(), ServiceRefused)

    def test_secrets_stay_out_of_the_log_and_the_database_even_if_the_bank_repeats_them(self) -> None:
        credentials = self.stand_in.credentials("default")
        secrets = {name: value for name, value in credentials.items() if name not in self.stand_in.not_secret}
        attempt, _tab = self.paid()
        with suppress(ReconciliationError):
            services.refund_payment(attempt)
        for value in secrets.values():
            _attempt, tab = self.at_the_bank()
            with mock.patch.object(BANKS[self.bank], "verify", side_effect=Unclear("1", f"Bad key {value}")):
                tab.pay().come_back()
        rows = [
            list(model._base_manager.using(router.db_for_write(model)).values_list())
            for model in apps.get_app_config("obh_django").get_models()
        ]
        shown = [name for name, value in secrets.items() if value in f"{self.log.text}{rows}"]
        self.assertEqual(shown, [], "Declare these with secret=True, and keep them out of tokens and data.")

    def _as_a_stranger(self) -> override_settings:
        return self.with_settings(**self.stand_in.credentials("stranger"))

    def _ping(self) -> object:
        channel = Channel(until=time.monotonic() + 10, timeout=10)
        return boundary.call(BANKS[self.bank](Account()), "ping", (), channel)
