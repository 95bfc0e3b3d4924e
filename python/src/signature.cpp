#include "signature.hpp"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "keywords.hpp"
#include "operator_call.hpp"
#include "tracing.hpp"

namespace normkit::python {

std::vector<Named> parameters_of(const Operator& op) {
  std::vector<Named> all;
  const auto add = [&](const char* name, int slot) { all.push_back({interned(name), slot}); };
  for (const Parameter& tensor : op.tensors) {
    if (!tensor.is_output()) add(tensor.name, tensor.role);
  }
  for (const Option option : op.options) add(info_of(option).name, slot_of(option));
  if (op.is_gradient()) {
    for (const Parameter& tensor : op.tensors) {
      if (tensor.is_output()) add(tensor.name, tensor.role);
    }
  } else if (op.find(kY) != nullptr) {
    if (!std::rbegin(op.tensors)->is_required()) add("return_stats", kReturnStats);
    add("out", kOut);
  }
  add("stream", kStream);
  for (const Parameter& tensor : op.extras) {
    // `out` has the place of these two.
    if (tensor.role != kValues && tensor.role != kScales) add(tensor.name, tensor.role);
    for_each_option_of(tensor.role,
                       [&](Option option) { add(info_of(option).name, slot_of(option)); });
  }
  if (op.find(kCos) != nullptr) add("rope", kRope);
  if (op.find(kValues) != nullptr) {
    add("quantize", kQuantize);
    add("keep", kKeep);
  }
  return all;
}

nb::object option_value(Option option, const Settings& settings) {
  const OptionInfo& info = info_of(option);
  if (const auto* real = std::get_if<double Settings::*>(&info.member)) {
    return nb::float_(settings.**real);
  }
  if (const auto* list = std::get_if<Dims Settings::*>(&info.member)) {
    return to_tuple(settings.**list);
  }
  const std::int64_t number = settings.*std::get<std::int64_t Settings::*>(info.member);
  if (info.choices.empty()) return nb::int_(number);
  const std::string_view choice = info.choices[number];
  return choice.empty() ? nb::none() : nb::cast(choice);
}

namespace {

int find_slot(const Operator& op, const std::vector<Named>& parameters, nb::handle name) {
  const auto found = std::ranges::find_if(parameters, [&](auto& p) { return p.name.equal(name); });
  if (found != parameters.end()) return found->slot;
  throw Error(ErrorCode::invalid_type,
              std::string(op.name) + " has no argument named " + nb::repr(name).c_str());
}

struct Function {
  const Operator& op;
  Route route;
  Declaration declaration;
  std::vector<Named> parameters{};
  Values fixed{};
  PyMethodDef definition{};

  [[noreturn]] void refuse(const std::string& complaint) const {
    throw Error(ErrorCode::invalid_type, std::string(op.name) + complaint);
  }

  // The names in a program's text are interned. The search is from both ends, since the commonest
  // keywords stand before the neighbours or after them.
  [[nodiscard]] int slot_of_keyword(nb::handle name) const {
    for (auto first = parameters.begin(), last = parameters.end(); first < last; ++first) {
      if (first->name.is(name)) return first->slot;
      if ((--last)->name.is(name)) return last->slot;
    }
    return find_slot(op, parameters, name);
  }

  nb::object call(PyObject* const* given, std::size_t count, PyObject* keywords) const {
    if (const std::size_t most = std::min(declaration.positional, parameters.size());
        count > most) {
      refuse(" takes at most " + std::to_string(most) + " positional arguments");
    }
    Values values = fixed;
    for (std::size_t i = 0; i < count; ++i) values[parameters[i].slot] = given[i];
    for (Py_ssize_t i = 0; keywords != nullptr && i < NB_TUPLE_GET_SIZE(keywords); ++i) {
      const nb::handle name = NB_TUPLE_GET_ITEM(keywords, i);
      nb::handle& value = values[slot_of_keyword(name)];
      if (value.is_valid()) refuse(std::string(" has two values for ") + nb::repr(name).c_str());
      value = given[count + i];
    }
    for (std::size_t i = count; i < declaration.required; ++i) {
      if (values[parameters.at(i).slot].is_valid()) continue;
      refuse(std::string(" needs the argument ") + nb::repr(parameters[i].name).c_str());
    }
    if (may_have_extras(values)) unpack_keywords(op, values);
    return route(op, values);
  }
};

const Function*& function_in(PyObject* holder) {
  return *static_cast<const Function**>(PyModule_GetState(holder));
}

// A built-in function whose `self` is a module is shown and pickled as a plain function.
nb::object make_holder(const Function* function) {
  static PyModuleDef definition = [] {
    PyModuleDef made{};
    made.m_base = PyModuleDef_HEAD_INIT;
    made.m_name = "normkit._native";
    made.m_size = sizeof(void*);
    return made;
  }();
  nb::object holder = checked(PyModule_Create(&definition));
  function_in(holder.ptr()) = function;
  return holder;
}

// nanobind would build a tuple and a dictionary for each call of a function with such parameters.
PyObject* enter(PyObject* self, PyObject* const* given, Py_ssize_t count, PyObject* keywords) {
  try {
    return function_in(self)
        ->call(given, static_cast<std::size_t>(count), keywords)
        .release()
        .ptr();
  } catch (const Error& error) {
    set_python_error(error);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

nb::object default_of(const Operator& op, Option option) {
  if (is_required(option)) return nb::ellipsis();
  if (option == Option::values_dtype) return nb::none();  // Any other turns quantizing on.
  const Settings settings = Arguments(op).settings;
  if (option == Option::axes && settings.axes.size() == 1) return nb::int_(settings.axes[0]);
  return option_value(option, settings);
}

/// The inputs, the options and the outputs, each with its default, or `...` if it has none.
nb::tuple describe(const Operator& op, bool of_extras) {
  nb::dict inputs;
  nb::dict options;
  nb::dict outputs;
  const auto add = [&](Option option) { options[info_of(option).name] = default_of(op, option); };
  for (const Parameter& tensor : of_extras ? op.extras : op.tensors) {
    (tensor.is_output() ? outputs : inputs)[tensor.name] =
        tensor.is_required() ? nb::object(nb::ellipsis()) : nb::none();
    if (of_extras) for_each_option_of(tensor.role, add);
  }
  if (!of_extras) std::ranges::for_each(op.options, add);
  return nb::make_tuple(inputs, options, outputs);
}

nb::object run_operator(const Operator& op, Values& values) {
  try {
    OperatorCall call(op, values);
    call.read_inputs();
    return call.run();
  } catch (const nb::python_error& error) {
    nb::object staged = stage_call(op, values, error);
    if (!staged.is_valid()) throw;
    return staged;
  }
}

}  // namespace

nb::object make_function(const char* operation, const nb::iterable& names, const nb::dict& fixed,
                         Route route, Declaration declaration) {
  const Operator* op = find_operator(operation);
  if (op == nullptr) throw nb::key_error(operation);
  std::vector<Named> known = parameters_of(*op);
  known.push_back({interned("wanted"), kWanted});

  auto function = std::make_unique<Function>(
      Function{.op = *op, .route = std::move(route), .declaration = std::move(declaration)});
  for (const nb::handle name : names) {
    function->parameters.push_back({immortal(nb::borrow(name)), find_slot(*op, known, name)});
  }
  for (const auto [name, value] : fixed) {
    function->fixed[find_slot(*op, known, name)] = immortal(nb::borrow(value));
  }
  // NOLINTNEXTLINE(*-stringview-data-usage): it is terminated.
  function->definition = {op->name.data(),
                          reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(enter)),
                          METH_FASTCALL | METH_KEYWORDS, function->declaration.doc.c_str()};
  Function* const kept = function.release();  // Functions are made on import, and last as long.
  return checked(PyCFunction_NewEx(&kept->definition, make_holder(kept).ptr(),
                                   interned("normkit._native").ptr()));
}

void bind_operators(nb::module_& module) {
  nb::dict described;
  nb::dict extras;
  nb::dict describers;
  for (const Operator& op : table::kOperators) {
    nb::list names;
    for (const Named& parameter : parameters_of(op)) names.append(parameter.name);
    const char* name = op.name.data();  // NOLINT(*-stringview-data-usage): it is terminated.
    module.attr(name) = make_function(name, nb::borrow<nb::iterable>(names), {}, run_operator);
    describers[name] = make_function(name, nb::borrow<nb::iterable>(names), {}, describe_call);
    described[name] = describe(op, false);
    extras[name] = describe(op, true);
  }
  module.attr("OPERATORS") = described;
  module.attr("EXTRAS") = extras;
  module.attr("DESCRIBERS") = describers;
  module.attr("IN_FLOAT64") = in_float64();
  module.def("bind", [](const char* operation, const nb::iterable& names, const nb::dict& fixed) {
    return make_function(operation, names, fixed, run_operator);
  });
  module.def("publish", [](const char* operation, const nb::iterable& names, std::size_t required,
                           std::size_t positional, const char* doc) {
    return make_function(operation, names, {}, run_operator,
                         {.required = required, .positional = positional, .doc = doc});
  });
}

}  // namespace normkit::python
