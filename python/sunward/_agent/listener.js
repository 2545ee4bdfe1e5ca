// Reports what is done on a page as steps of actions.py. Where a name is guessed wrongly here,
// the replay finds that out.
(() => {
  const CONTROLS = "a[href], button, input, select, textarea, summary, [role]";
  const INPUT_ROLES = {
    button: "button", submit: "button", reset: "button", checkbox: "checkbox", radio: "radio",
    number: "spinbutton", range: "slider", search: "searchbox",
  };
  const TAG_ROLES = { A: "link", BUTTON: "button", SELECT: "combobox", TEXTAREA: "textbox" };

  const roleOf = (element) =>
    element.getAttribute("role") ??
    (element.tagName === "INPUT" ? (INPUT_ROLES[element.type] ?? "textbox") : TAG_ROLES[element.tagName]);

  const labelOf = (label) => {
    const copy = label.cloneNode(true);
    copy.querySelectorAll(CONTROLS).forEach((control) => control.remove());
    return copy.textContent;
  };

  const nameOf = (element) => {
    const isField = element.matches("input, select, textarea");
    const own = !isField ? element.textContent : roleOf(element) === "button" ? element.value : element.placeholder;
    const label = element.getAttribute("aria-label") ?? [...(element.labels ?? [])].map(labelOf).join(" ");
    return (label || own || "").replace(/\s+/g, " ").trim();
  };

  const selectorOf = (element) => {
    if (element.id) return `#${CSS.escape(element.id)}`;
    if (!element.parentElement) return element.localName;
    const place = [...element.parentElement.children].indexOf(element) + 1;
    return `${selectorOf(element.parentElement)} > ${element.localName}:nth-child(${place})`;
  };

  const aimAt = (element) => {
    const [role, name] = [roleOf(element), nameOf(element)];
    if (!role || !name) return { selector: selectorOf(element) };
    const alike = [...document.querySelectorAll(CONTROLS)].filter(
      (other) => other.checkVisibility() && roleOf(other) === role && nameOf(other) === name,
    );
    return alike.length > 1 ? { role, name, index: alike.indexOf(element) } : { role, name };
  };

  const note = (action, element, more) => window.sunwardNote({ do: action, ...aimAt(element), ...more });
  const listen = (type, handler) => addEventListener(type, (event) => handler(event.target, event), true);

  listen("click", (target, event) => {
    const element = target.closest(CONTROLS) ?? target;
    const isField = element.matches("input, select, option, textarea") && roleOf(element) !== "button";
    if (event.isTrusted && !isField && !target.closest("label")?.control) note("click", element);
  });
  listen("input", (field) => {
    if (field.matches("select")) note("select", field, { option: field.selectedOptions[0].label });
    else if (field.matches("[type=checkbox], [type=radio]")) note("check", field, { checked: field.checked });
    else note("fill", field, { text: field.value ?? field.innerText, is_password: field.type === "password" });
  });
  listen("keydown", (field, event) => {
    // In a form with a button, Enter clicks that, which is noted as a click.
    const hasButton = field.form?.querySelector("button:not([type=button]), [type=submit]");
    if (event.key === "Enter" && field.matches("input") && !hasButton) note("press", field, { key: "Enter" });
  });
})();
