// The view for finding customers.

import { rankings } from "./rankings.js";
import { searchCard } from "./search.js";
import { usageCard } from "./usage.js";

/** @type {View} */
export const customersView = async (service) => [searchCard(service), ...(await rankings(service)), usageCard(service)];
