// A month's link would load the page again, and a browser then forgets the chosen file. So it only fills in the days.
const form = document.querySelector(".obh-upload");
const months = form.querySelectorAll(".obh-months a");

function markChosenMonth() {
  for (const month of months) {
    const isChosen = month.dataset.from === form.elements.from.value && month.dataset.to === form.elements.to.value;
    month.ariaCurrent = isChosen ? "true" : null;
  }
}

for (const month of months) {
  month.addEventListener("click", (event) => {
    event.preventDefault();
    form.elements.from.value = month.dataset.from;
    form.elements.to.value = month.dataset.to;
    markChosenMonth();
  });
}
form.querySelector(".obh-ends").addEventListener("input", markChosenMonth);
