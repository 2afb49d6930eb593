// A JupyterLab extension, small enough to need no build. On opening a notebook it shows the explorers that its kernel
// holds, whatever was last saved. If there is none it runs the first code cell, but only if that is exactly one of
// those below: opening someone else's notebook must never run their code.
(() => {
  // The cell of explorer.ipynb, and that of earlier releases' copies, which `workbench lab` never overwrites.
  const STARTERS = ['"resnet18", "digital-cim"', ""].map((start) => `import workbench as wb\n\nwb.Explorer(${start})`);
  const VIEW = "application/vnd.jupyter.widget-view+json";

  async function explorersByCell(kernel) {
    const module = "__import__('sys').modules.get('workbench.widgets.explorer')";
    const user_expressions = { shown: `__import__('json').dumps(getattr(${module}, 'SHOWN_IN_CELLS', {}))` };
    const reply = await kernel.requestExecute({ code: "", silent: true, user_expressions }).done;
    const quoted = reply.content.user_expressions?.shown?.data?.["text/plain"];
    return quoted ? JSON.parse(quoted.slice(1, -1)) : {};
  }

  const source = (cell) => cell.model.sharedModel.getSource();
  const savedExplorer = (cell) => cell.model.outputs.toJSON().find(({ data }) => String(data?.["text/plain"]).startsWith("<Explorer:"));

  function reconnect(cell, model_id) {
    if (savedExplorer(cell)?.data[VIEW]?.model_id === model_id) return;
    // A widget shows only in a trusted cell, so nothing else that was saved may stay in it.
    cell.model.outputs.clear();
    cell.model.trusted = true;
    const data = { [VIEW]: { model_id, version_major: 2, version_minor: 0 }, "text/plain": "<Explorer: run this cell in JupyterLab to see it>" };
    cell.model.outputs.add({ output_type: "display_data", data, metadata: {} });
  }

  async function start(panel) {
    await panel.context.ready;
    const cells = panel.content.widgets.filter((each) => each.model.type === "code");
    const isStarter = (cell) => cell === cells[0] && STARTERS.includes(source(cell));
    const isOurs = (cell) => savedExplorer(cell) || (source(cell).includes("Explorer(") && !cell.model.outputs.length);
    const ours = cells.filter((cell) => isStarter(cell) || isOurs(cell));
    if (!ours.length) return;
    await panel.sessionContext.ready;
    const kernel = panel.sessionContext.session?.kernel;
    if (!kernel) return;
    const alive = await explorersByCell(kernel); // one of these may be running a sweep
    for (const cell of ours) {
      if (cell.model.executionState === "running") continue;
      if (Object.hasOwn(alive, cell.model.id)) reconnect(cell, alive[cell.model.id]);
      else if (isStarter(cell)) await cell.constructor.execute(cell, panel.sessionContext);
    }
  }

  function activate(app) {
    const seen = new WeakSet();
    const consider = () => {
      const panel = app.shell.currentWidget;
      if (!panel?.sessionContext || !panel.content?.widgets || seen.has(panel)) return;
      seen.add(panel);
      start(panel).catch(console.error);
    };
    app.shell.currentChanged.connect(consider);
    app.restored.then(consider);
  }

  const plugin = { id: "workbench-autorun:plugin", autoStart: true, activate };
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB["workbench-autorun"] = { init() {}, get: async () => () => ({ __esModule: true, default: plugin }) };
})();
