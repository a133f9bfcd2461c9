// Gives each figure a button that saves it as it now stands.
for (const figure of document.querySelectorAll("figure")) {
  const button = Object.assign(document.createElement("button"), { textContent: "Save as SVG" });
  button.onclick = () => {
    const picture = figure.querySelector("svg").cloneNode(true);
    picture.removeAttribute("style");
    picture.setAttribute("width", picture.viewBox.baseVal.width);
    picture.setAttribute("height", picture.viewBox.baseVal.height);
    const text = new XMLSerializer().serializeToString(picture);
    const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
    Object.assign(document.createElement("a"), { href, download: `${figure.dataset.name}.svg` }).click();
  };
  figure.querySelector("figcaption").append(" ", button);
}
