#pragma once

#include <map>
#include <string>

#include "sunward/core/base/files.h"
#include "sunward/core/machine/machine.h"

namespace sunward {

/// Where a user's NAME.toml joins the catalogue, or takes the place of one of ours.
Path catalogue_folder();

/// The names of our machines and the user's, in lower case.
std::vector<std::string> catalogue_names();

/// Takes any letter case, and a start up to a hyphen, such as "h100", if only one name has it.
/// Throws InputError, listing the choices.
std::string catalogue_name(const std::string& name);
Machine catalogue_machine(const std::string& name);

}  // namespace sunward
