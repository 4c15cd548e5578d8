// Takes the customer to the bank. Its page opens only once, so one who comes Back goes on to the shop.
(() => {
  const way = document.getElementById("obh-to-bank");
  const toShop = () => location.replace(document.getElementById("obh-to-shop").href);

  addEventListener("pageshow", (event) => event.persisted && toShop());
  if (performance.getEntriesByType("navigation")[0]?.type === "back_forward") return toShop();

  // A press of the button would cancel this request, which may already have used up the bank's page.
  way.inert = true;
  setTimeout(() => (way.inert = false), 5000);
  if (way instanceof HTMLFormElement) {
    way.submit(); // Sent before this page has loaded, the form takes the page's place in the browser's history.
  } else {
    stop(); // The page's own refresh is for browsers without scripts, since some send no Referer with it.
    location.replace(way.href);
  }
})();
