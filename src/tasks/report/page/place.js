// Keeps all that the user has chosen in the address, so that Back, a reload and a pasted link lead to the same place.

/** @returns {Place} */
export function placeInAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  /** @param {string} name */
  const read = (name) => parameters.get(name) ?? "";
  return {
    view: read("view"),
    task: read("task"),
    filter: read("filter"),
    status: read("status"),
    sort: read("sort"),
    group: read("group"),
    top: read("top"),
    read: read("read"),
  };
}

/** @param {Partial<Place>} place */
export function linkTo(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}
