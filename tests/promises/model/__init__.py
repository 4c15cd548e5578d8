from tests.promises.model import banks, hosted, plots

#: The model that plays at each gateway.
MODELS = {"obh": hosted.Shop, **dict.fromkeys(banks.GATEWAYS, plots.Shop)}
