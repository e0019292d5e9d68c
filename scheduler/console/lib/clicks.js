// By the second click of a double click, another button may be under the pointer: Enable in place of Disable,
// the next row's, or one of a dialog that the first click opened.

export function ignoreSecondClicks() {
  const ignore = (/** @type {MouseEvent} */ event) => {
    if (
      event.detail < 2 ||
      !(event.target instanceof Element) ||
      !event.target.closest('main button, dialog button')
    )
      return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener('click', ignore, { capture: true });
}
