// Where the time goes: by kind of kernel, and launch by launch.

const profileView = (() => {
  const section = byId("profile-view");
  const MOST_ROWS = 1000;
  const timed = data.launches.filter((launch) => launch.seconds !== null);
  const slowestFirst = (items) => [...items].sort((a, b) => b.seconds - a.seconds);

  function fromOf({ origins }) {
    const more = origins.length > 1 ? ` +${origins.length - 1}` : "";
    return tail(data.origins[origins[0]]?.name ?? "", 34) + more;
  }

  function table(title, lastColumn, items, noteOf, onclick) {
    const slowest = most(items, (item) => item.seconds) || 1;
    const classes = ["", "number", "number", "share", "number", ""];
    const line = (tag, cells) => element("tr", "", cells.map((x, i) => element(tag, classes[i], x)));
    const rows = slowestFirst(items).slice(0, MOST_ROWS).map((item) => {
      const bar = element("div", "bar");
      bar.style.width = `${(100 * item.seconds) / slowest}%`;
      const name = [dot(item.box?.kind ?? "view"), item.name];
      const costs = [duration(item.seconds), percent(item.seconds), bar, gigaflops(item)];
      const made = line("td", [name, ...costs, noteOf(item)]);
      made.className = item.origins && item.box && item.box === state.box ? "link chosen" : "link";
      return Object.assign(made, { title: `${item.name}\n${item.from ?? ""}`, onclick: () => onclick(item) });
    });
    const header = line("th", ["Kernel", "Time", "Share", "", "GFLOP/s", lastColumn]);
    const more = items.length > MOST_ROWS ? `, the slowest ${count(MOST_ROWS)}` : "";
    return [element("h3", "", title + more), element("table", "", header, rows)];
  }

  function byKernel(launches) {
    const totals = new Map();
    for (const { name, box, seconds, flops } of launches) {
      if (!totals.has(name)) totals.set(name, { name, box, seconds: 0, flops: 0, launches: 0 });
      const total = totals.get(name);
      total.seconds += seconds;
      total.flops += flops;
      total.launches += 1;
    }
    return [...totals.values()];
  }

  function paint() {
    if (data.profileFailure) {
      const title = element("h2", "", "The model failed on these inputs");
      return section.replaceChildren(title, element("p", "", data.profileFailure));
    }
    const shown = timed.filter((x) => matches(`${x.name.toLowerCase()}\n${x.box?.text ?? ""}`));
    const speed = gigaflops({ flops: sum(timed, (x) => x.flops), seconds: totalSeconds });
    const inlined = data.launches.length - timed.length;
    const facts = element("div", "facts", [
      fact(duration(totalSeconds), "in kernels, for each call"),
      fact(count(timed.length), "launches"),
      speed ? fact(speed, "GFLOP/s overall") : null,
      inlined ? fact(count(inlined), "more are inlined, and not timed") : null,
    ]);
    const filter = (total) => choose({ query: total.name, box: null });
    const scrolled = section.scrollTop;
    section.replaceChildren(
      facts,
      ...table("By kernel", "Launches", byKernel(shown), (total) => count(total.launches), filter),
      ...table("By launch", "From", shown, fromOf, ({ box }) => choose({ box })),
    );
    section.scrollTop = scrolled;
    section.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  }

  return { section, paint };
})();
