/** Tells `note` of each call of a method: its result, then its arguments. Returns the undoing. */
export function spy(object, method, note) {
  const original = object[method];
  const value = function (...parameters) {
    const result = original.apply(this, parameters);
    note(result, ...parameters);
    return result;
  };
  Object.defineProperty(object, method, { value, configurable: true });
  return () => delete object[method];
}
