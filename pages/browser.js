// What the pages need of the browser and Streamlit lacks. `main` sends it with every draw, and it runs once.
(() => {
  if (window.rollboardIsSetUp) return;
  window.rollboardIsSetUp = true;

  // Only a link adds to the history. A page that notes its view in the URL replaces its entry.
  let followsLink = false;
  document.addEventListener("click", (event) => { followsLink = Boolean(event.target.closest?.("a[href]")); }, true);
  const push = history.pushState.bind(history);
  history.pushState = (state, title, url) => {
    const isNewPage = followsLink || new URL(url, location.href).pathname !== location.pathname;
    followsLink = false;
    return isNewPage ? push(state, title, url) : history.replaceState(state, title, url);
  };

  // A chart is drawn anew when its data changes, so its zoom is kept here, by the key of its container.
  const zooms = new Map();
  const keepZoom = (chart) => {
    const own = [...(chart.closest('[class*="st-key-"]')?.classList ?? [])].find((name) => name.startsWith("st-key-"));
    const query = new URLSearchParams(location.search);
    const key = [location.pathname, query.get("id"), query.getAll("run"), query.get("by"), own].join();
    const restore = () => {
      const zoom = zooms.get(key) ?? {};
      const isLost = Object.entries(zoom).some(([name, range]) => `${chart.layout[name.split(".")[0]].range}` !== `${range}`);
      if (isLost) window.Plotly.relayout(chart, structuredClone(zoom));
    };
    chart.on("plotly_relayout", (change) => {
      const axes = ["xaxis", "yaxis"].filter((axis) => `${axis}.range[0]` in change);
      const ranges = axes.map((axis) => [`${axis}.range`, [...chart.layout[axis].range]]);
      if (axes.length) zooms.set(key, { ...zooms.get(key), ...Object.fromEntries(ranges) });
    });
    const forget = () => zooms.delete(key);
    chart.addEventListener("pointerdown", (event) => {
      if (event.target.closest('[data-title="Reset axes"]') || event.timeStamp - (chart.pressedAt ?? -1e9) < 400) forget();
      chart.pressedAt = event.timeStamp;
    }, true);
    chart.on("plotly_afterplot", () => setTimeout(restore));
    restore();
  };

  const seen = new WeakSet();
  const followed = new Set();
  new MutationObserver(() => {
    // `navigation.go_to` draws this link.
    // Until the draw ends, its container may still hold links of what stood there before.
    const link = [...document.querySelectorAll('[class*="st-key-go-to-"] a')].find((each) => each.textContent.endsWith("Go on"));
    const name = link?.closest('[class*="st-key-go-to-"]').className.match(/st-key-go-to-\w+/)[0];
    if (link && !followed.has(name)) {
      followed.add(name);
      link.click();
    }
    for (const chart of document.querySelectorAll(".js-plotly-plot")) {
      if (chart.on && !seen.has(chart)) {
        seen.add(chart);
        keepZoom(chart);
      }
    }
  }).observe(document.body, { childList: true, subtree: true });

  // Enter in a box whose text has not changed sends nothing, though the file that it names may have.
  document.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.target.tagName !== "INPUT") return;
    setTimeout(() => document.querySelector(".st-key-check-again button")?.click(), 300);
  }, true);

  // After a sign-out in another tab, reloading leads to the login.
  const checkLogin = () => fetch("/_stcore/health").then((answer) => answer.status === 401 && location.reload(), () => {});
  window.addEventListener("focus", checkLogin);
  setInterval(() => document.hidden || checkLogin(), 5000);
})();
