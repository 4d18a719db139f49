// Client-side behavior that Shiny does not provide. This file is served without a build step.

const DROPDOWN_OPEN_DELAY_MS = 200;
const FOCUS_RESTORE_DELAY_MS = 50;

// Navigation

/**
 * Stores `parameters` (study or tab) in the URL, so that a reload restores them.
 * Removes the token from the URL: the first response has stored it in a cookie.
 */
function updateUrl(parameters) {
  const url = new URL(location);
  url.searchParams.delete("token");
  for (const [name, value] of Object.entries(parameters)) {
    url.searchParams.set(name, value);
  }
  history.replaceState(null, "", url);
}

function openProject({ project }) {
  location.assign(`?project=${project}`);
}

updateUrl({});
Shiny.addCustomMessageHandler("update_url", updateUrl);
Shiny.addCustomMessageHandler("open_project", openProject);
$(document).on("shown.bs.tab", (event) => updateUrl({ tab: event.target.dataset.value }));
$(document).on("shiny:disconnected", () => $("#disconnection-alert").prop("hidden", false));

// Inputs

/** Sends a button's value to the input that `data-send` names, after any pending typed text. */
function sendButtonValue(event) {
  const { dataset, value } = event.currentTarget;
  $("input[type=text].shiny-bound-input, textarea").trigger("change");
  setTimeout(() => Shiny.setInputValue(dataset.send, value, { priority: "event" }));
}

/** Stops a file above `data-max-bytes` before Shiny uploads it, and shows the error message. */
function rejectOversizedFile(event) {
  const container = event.target.closest("[data-max-bytes]");
  if (!container) return;
  const files = [...(event.dataTransfer?.files ?? event.target.files ?? [])];
  const isOversized = files.some((file) => file.size > Number(container.dataset.maxBytes));
  container.querySelector("[role=alert]").hidden = !isOversized;
  if (isOversized) {
    event.preventDefault();
    event.stopPropagation();
  }
}

/** Scrolls the sidebar so that a dropdown that opens at its bottom edge is visible. */
function scrollDropdownIntoView({ currentTarget }) {
  setTimeout(() => {
    const dropdown = $(currentTarget).next(".selectize-dropdown:visible")[0];
    dropdown?.scrollIntoView({ block: "nearest" });
  }, DROPDOWN_OPEN_DELAY_MS);
}

$(document).on("click", "[data-send]", sendButtonValue);
document.addEventListener("change", rejectOversizedFile, { capture: true });
document.addEventListener("drop", rejectOversizedFile, { capture: true });
$(document).on("focusin", "aside .selectize-input", scrollDropdownIntoView);

// Report viewer

/** Updates the page selector when the frame loads a page, as a link inside a report may cause. */
function updatePageSelector({ target }) {
  if (target.id !== "page-frame") return;
  const path = target.contentWindow.location.pathname.slice(1);
  $("#page").val(path);
  $("#page-link").attr("href", path);
}

$(document).on("change", "#page", (event) => $("#page-frame").attr("src", event.target.value));
document.addEventListener("load", updatePageSelector, { capture: true });

// Keyboard access

function setDialogLabel({ currentTarget }) {
  $(currentTarget).attr("aria-label", $(".modal-title", currentTarget).text());
}

/** In a dialog, Escape cancels unless a dropdown is open, and Enter in a text input confirms. */
function handleDialogKey({ key, target }) {
  if (!target.closest(".modal")) return;
  if (key === "Escape" && !$(".selectize-dropdown:visible").length) {
    $(".modal").modal("hide");
  }
  if (key === "Enter" && target.matches(".shiny-input-text")) {
    $("[data-send=confirm]").click();
  }
}

// The event button that last had the focus outside a dialog, or the Shiny output that contains it.
let lastFocusedElement = null;

function recordFocus({ target }) {
  if (target.closest(".modal")) return;
  if (target.matches("[data-send]")) {
    lastFocusedElement = target.closest(".shiny-html-output") ?? target;
  } else {
    lastFocusedElement = null;
  }
}

/** Returns the focus to a button that lost it because it was rendered again or opened a dialog. */
function restoreFocus() {
  if (document.activeElement !== document.body || $(".modal:visible").length) return;
  const button = $(lastFocusedElement).find(".btn").addBack("button")[0];
  button?.focus({ preventScroll: true });
}

$(document).on("shown.bs.modal", ".modal", setDialogLabel);
document.addEventListener("keydown", handleDialogKey, { capture: true });
$(document).on("focusin", recordFocus);
$(document).on("shiny:value hidden.bs.modal", () => {
  setTimeout(restoreFocus, FOCUS_RESTORE_DELAY_MS);
});
