// Posts the customer to the bank. Its page opens only once, so one who comes Back goes on to the shop.
(() => {
  const form = document.getElementById("obh-to-bank");
  const toShop = () => location.replace(document.getElementById("obh-to-shop").href);

  addEventListener("pageshow", (event) => event.persisted && toShop());
  if (performance.getEntriesByType("navigation")[0]?.type === "back_forward") {
    toShop();
  } else {
    // A press of the button would cancel this request, which may already have used up the bank's page.
    form.querySelector("button").disabled = true;
    setTimeout(() => (form.querySelector("button").disabled = false), 5000);
    // Sent before this page has loaded, the form takes the page's place in the browser's history.
    form.submit();
  }
})();
