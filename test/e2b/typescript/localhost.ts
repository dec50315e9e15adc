// Makes Node take each name below localhost for loopback, as browsers and some systems' resolvers do.
import dns from "node:dns";

const lookup = dns.lookup;
Object.assign(dns, {
  lookup: (name: string, ...rest: unknown[]): unknown =>
    Reflect.apply(lookup, dns, [name.endsWith(".localhost") ? "127.0.0.1" : name, ...rest]),
});
