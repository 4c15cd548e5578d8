"""What a provider raises when a call settles nothing."""


class ProviderError(Exception):
    def __init__(self, code: object = "", message: object = "") -> None:
        super().__init__(code, message)
        self.code, self.message = code, message


class Busy(ProviderError):
    """A code that the guide says to try again on. From `open`, it counts as trouble at the bank."""


class Unclear(ProviderError):
    """Any other answer. It is tried again, and is no trouble at the bank, since a visitor might provoke it."""


class ShopRefused(ProviderError):
    """The bank refuses the shop's credentials, address or terminal. `remedy` says what to mend.

    From a verify, it says that the request just made took no money, unless the terminal `keeps_money` unverified.
    """

    def __init__(self, remedy: object = "", code: object = "", *, keeps_money: bool = False) -> None:
        super().__init__(code, remedy)
        self.keeps_money = keeps_money


class NoAnswer(Exception):
    """Nothing came, or something that is not the bank's, such as a proxy's error page."""
