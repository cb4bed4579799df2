// Make a report, look at it, and download it.

import { sendRequest, buildUrl } from "./api.js";
import { createEmptyState, createField, setChildren, withErrorDisplay, h, createHeading, createSelect, getFormValues } from "./ui.js";

const DATE_ORDERS = { "": "As the file shows", dmy: "Day first (31/12)", mdy: "Month first (12/31)" };

export function showPage(main, status) {
  const createInput = (name, value, more) => h("input", { name, value, ...more });
  const zones = h("datalist", { id: "zones" }, Intl.supportedValuesOf("timeZone").map((value) => h("option", { value })));
  const problem = h("div.stack");
  const preview = h("div.card", createEmptyState("No report yet", "Choose a period. Or choose a schedule of booked spots, and each is marked as aired, missed or not monitored."));

  async function fetchReport(format) {
    const { schedule, ...query } = getFormValues(form);
    form.inert = true;
    form.style.opacity = 0.6;
    try {
      const body = schedule.name ? { method: "POST", body: schedule } : {};
      return await sendRequest(buildUrl("report", { ...query, format, filename: schedule.name }), body);
    } finally {
      form.inert = false;
      form.style.opacity = "";
    }
  }

  const view = withErrorDisplay(async () => {
    const srcdoc = await (await fetchReport("html")).text();
    setChildren(preview, h("iframe.preview", { srcdoc, sandbox: "", title: "The report" }));
  }, problem);

  const download = withErrorDisplay(async (format) => {
    const href = URL.createObjectURL(await (await fetchReport(format)).blob());
    const { from, to } = getFormValues(form);
    h("a", { href, download: `${["airings", from, to].filter(Boolean).join("-")}.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60e3);
  }, problem);

  function useScheduleDates() {
    for (const end of [form.elements.from, form.elements.to]) if (end.value === status.today) end.value = "";
  }

  const form = h("form.card.padded.stack", { onsubmit: (event) => (event.preventDefault(), view()) },
    h("div.fields",
      createField("From", createInput("from", status.today, { type: "date" })),
      createField("To", createInput("to", status.today, { type: "date" })),
      createField("Time zone", createInput("timezone", status.timezone, { list: "zones" })),
      createField("The day starts at", createInput("day_start", status.day_start, { type: "time" }))),
    h("div.fields",
      createField("Source", createInput("source", "", { placeholder: "All" })),
      createField("Reference", createInput("reference", "", { placeholder: "All" })),
      createField("Schedule (CSV or XLSX, optional)", createInput("schedule", null, { type: "file", onchange: useScheduleDates })),
      createField("Its dates", createSelect("date_order", DATE_ORDERS)),
      createField("Early or late by", createInput("tolerance", "5m"))),
    h("div.row.actions",
      h("button.primary", "Show report"),
      h("span.grow"),
      ["html", "csv", "xlsx", "json"].map((format) => h("button", { type: "button", onclick: () => download(format) }, `Download ${format.toUpperCase()}`))),
    zones);
  setChildren(main, createHeading("Reports", "What aired, and how much of the time was watched."), form, problem, preview);
}
