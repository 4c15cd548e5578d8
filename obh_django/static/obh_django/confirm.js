// This page answers a POST, so Back would later show the browser's "resubmit the form" error in its place.
history.replaceState(null, "", document.currentScript.dataset.back);
