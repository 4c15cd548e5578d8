// Sends a callback again until the shop has stored it. Only this page holds it, so the page stays until then:
// submitting the form to a shop that is still down could end on an error page, which sends nothing.
(async () => {
  const form = document.getElementById("obh-resend");
  const until = Date.now() + 15 * 60 * 1000;
  // No cookies, as from the bank: with them, the shop's middleware would need the database for the session.
  const request = { method: "POST", body: new URLSearchParams(new FormData(form)), credentials: "omit", redirect: "manual" };

  form.hidden = true; // Its button is for browsers without scripts.
  while (Date.now() < until) {
    await new Promise((resolve) => setTimeout(resolve, 3000));
    const answer = await fetch(location.href, request).catch(() => null);
    // A repeated callback changes nothing, and leads to the result. A bank's field may be named "submit".
    if (answer?.type === "opaqueredirect") return HTMLFormElement.prototype.submit.call(form);
  }
  form.hidden = false;
})();
