const form = document.querySelector("form");
const main = document.querySelector("main");
const dialog = document.querySelector("dialog");
const roles = [...form.querySelectorAll("select")].map((select) => select.name);
const plain = (text) => text.toLowerCase().normalize("NFD").replace(/\p{M}/gu, "").replace(/[_-]/g, " ");
const cards = [...main.children].map((card) => ({
  card,
  text: plain([card.querySelector("h2").title, ...Object.values(card.dataset)].join(" ")),
}));

// Only the look that plays has a video element, so a thousand looks cost no more than their posters.
let playing = null;

function stop() {
  if (!playing) return;
  const player = playing.lastElementChild;
  player.removeAttribute("src");
  player.load?.(); // frees the decoder at once
  player.remove();
  playing.classList.remove("showing");
  playing = null;
}

function play(stage) {
  if (stage === playing) return;
  stop();
  const isVideo = /\.(mp4|webm)$/.test(stage.href);
  const player = document.createElement(isVideo ? "video" : "img");
  Object.assign(player, { muted: true, loop: true, playsInline: true, autoplay: true, alt: "", src: stage.href });
  player.addEventListener(isVideo ? "playing" : "load", () => player.isConnected && stage.classList.add("showing"));
  stage.append(player);
  playing = stage;
}

function filter() {
  stop();
  const words = plain(form.elements.words.value).split(/\s+/).filter(Boolean);
  const chosen = roles.map((role) => [role, form.elements[role].value]).filter(([, value]) => value);
  let shown = 0;
  for (const { card, text } of cards) {
    const fits = chosen.every(([role, value]) => card.dataset[role] === value) && words.every((word) => text.includes(word));
    if (card.hidden === fits) card.hidden = !fits;
    shown += fits;
  }
  const all = `${cards.length} look${cards.length === 1 ? "" : "s"}`;
  document.querySelector("#count").textContent = shown === cards.length ? all : `${shown} of ${all}`;
  document.querySelector("#nothing").hidden = shown > 0;
  form.querySelector("button").hidden = !chosen.length && !words.length;
}

let pressedWith = "";
main.addEventListener("pointerdown", (event) => (pressedWith = event.pointerType));
main.addEventListener("pointerover", (event) => {
  const stage = event.target.closest(".moves");
  if (stage && event.pointerType === "mouse") play(stage);
});
main.addEventListener("pointerout", (event) => {
  if (event.pointerType === "mouse" && !playing?.contains(event.relatedTarget)) stop();
});
main.addEventListener("click", (event) => {
  const stage = event.target.closest(".moves");
  const source = event.target.closest(".source");
  // With a mouse it plays already, and a click opens the video itself, with its sound.
  if (stage && (pressedWith !== "mouse" || !event.detail)) {
    event.preventDefault();
    if (stage === playing) stop();
    else play(stage);
  } else if (source) {
    event.preventDefault();
    dialog.firstElementChild.src = source.href;
    dialog.showModal();
  }
});
dialog.addEventListener("click", () => dialog.close());
form.addEventListener("input", filter);
form.addEventListener("reset", () => setTimeout(filter));
form.addEventListener("submit", (event) => event.preventDefault());
filter();
