# The types of custom.txt. Version v0 takes anything, so that a sample can store what v1 refuses.
metadata: {name: gadgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
  - name: v0
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
  - name: v1
    served: true
    storage: false
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-validations: [{rule: "!self.metadata.name.startsWith('bad')"}]
        properties:
          status:
            type: object
            properties:
              count: {type: integer, minimum: 0, x-kubernetes-validations: [{rule: self >= oldSelf}]}
          spec:
            type: object
            properties:
              other: {type: string}
              word: {type: string, pattern: '^\w+$', minLength: 2, maxLength: 5}
              odd: {type: string, pattern: '^[\w-.[&&]+\<{a}[^\d\s]\Q.*\E$'}
              number: {type: integer, minimum: 0, maximum: 10, exclusiveMaximum: true, multipleOf: 2}
              choice: {type: string, enum: [a, b]}
              few: {type: array, minItems: 1, maxItems: 2, items: {type: string, pattern: ^a}}
              port: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}], pattern: ^a}
              embedded: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
              pair: {type: object, required: [a], properties: {a: {type: string}, b: {type: string}}}
              formats:
                type: object
                properties:
                  time: {type: string, format: date-time}
                  date: {type: string, format: date}
                  duration: {type: string, format: duration}
                  bytes: {type: string, format: byte}
                  uuid: {type: string, format: uuid}
                  v4: {type: string, format: ipv4}
                  v6: {type: string, format: ipv6}
                  cidr: {type: string, format: cidr}
                  mac: {type: string, format: mac}
                  uri: {type: string, format: uri}
                  email: {type: string, format: email}
                  host: {type: string, format: hostname}
                  own: {type: string, format: own}
              one: {type: object, properties: {a: {type: string}, b: {type: string}}, oneOf: [{required: [a]}, {required: [b]}]}
              any: {type: string, anyOf: [{format: ipv4}, {format: ipv6}]}
              all: {type: string, allOf: [{pattern: ^a}, {pattern: b$}]}
              none: {type: string, not: {enum: [a]}}
              peer: {type: string, oneOf: [{format: ipv4}, {format: hostname}]}
              open: {type: array, x-kubernetes-preserve-unknown-fields: true, items: {type: object, properties: {shut: {type: object}}}}
              filled: {type: array, items: {type: string, default: a}}
              named: {type: object, minProperties: 1, maxProperties: 2, additionalProperties: {type: string, default: a}}
              maybe:
                type: object
                properties:
                  topic: {type: integer}
                  url: {type: string, maxLength: 99}
                  insecure: {type: boolean}
                  one: {type: object, properties: {flag: {type: boolean}}}
                  two: {type: object, properties: {flag: {type: boolean}}}
                x-kubernetes-validations:
                - {rule: "self.?topic == oldSelf.?topic", reason: FieldValueRequired}
                - {rule: "self.?topic != optional.of(13)", reason: FieldValueDuplicate}
                - {rule: "self.?one.flag.or(self.?two.flag) != optional.of(false)"}
                - {rule: "!has(self.url) || url(self.url).getScheme() == 'https' || self.insecure"}
              set:
                type: array
                items: {type: string}
                x-kubernetes-list-type: set
                x-kubernetes-validations: [{rule: self == oldSelf}]
              keyed:
                type: array
                maxItems: 9
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    word: {type: string, pattern: ^a}
                    fixed: {type: integer, x-kubernetes-validations: [{rule: self == oldSelf}]}
              fixed: {type: string, x-kubernetes-validations: [{rule: self == oldSelf, message: is immutable}]}
              first:
                type: integer
                x-kubernetes-validations: [{rule: "oldSelf.hasValue() ? self >= oldSelf.value() : self == 1", optionalOldSelf: true}]
              kept:
                type: object
                properties: {a: {type: string}}
                x-kubernetes-validations: [{rule: "!oldSelf.hasValue() || has(oldSelf.a) == has(self.a)", optionalOldSelf: true}]
              range:
                type: object
                properties: {min: {type: integer}, max: {type: integer}}
                x-kubernetes-validations:
                - {rule: self.min <= self.max, messageExpression: "'min is too great'", reason: FieldValueForbidden, fieldPath: .min}
                - {rule: self.min >= 0}
              typed:
                type: object
                properties:
                  namespace: {type: string}
                  a-b: {type: string}
                  a_b: {type: string}
                  ratio: {type: number}
                  empty: {type: string, nullable: true}
                  short: {type: string, maxLength: 9}
                  wait: {type: string, format: duration}
                  since: {type: string, format: date-time}
                  size: {type: string, maxLength: 9}
                  url: {type: string, maxLength: 99}
                  either: {x-kubernetes-int-or-string: true}
                  inner: {type: object, properties: {flag: {type: boolean}}}
                  map: {type: object, maxProperties: 9, additionalProperties: {type: string, maxLength: 9}}
                  items: {type: array, maxItems: 9, items: {type: object, properties: {id: {type: integer}}}}
                x-kubernetes-validations:
                - {rule: "!has(self.__namespace__) || self.namespace == 'a'"}
                - {rule: "!has(self.a__dash__b) || self.a__dash__b == self.a_b"}
                - {rule: "!has(self.ratio) || self.ratio / 2.0 == 0.5"}
                - {rule: "!has(self.empty)"}
                - {rule: "!has(self.short) || (size(self.short) < 3 && self.short.matches('^[^\\\\d]+$'))"}
                - {rule: "!has(self.wait) || self.wait < duration('1h')"}
                - {rule: "!has(self.since) || self.since > timestamp('2020-01-01T00:00:00Z')"}
                - {rule: "!has(self.size) || quantity(self.size).isLessThan(quantity('1Gi'))"}
                - {rule: "!has(self.url) || (isURL(self.url) && url(self.url).getScheme() == 'https')"}
                - {rule: "!has(self.either) || (type(self.either) == string ? self.either == 'a' : self.either == 1)"}
                - {rule: "self.?inner.flag.orValue(true)"}
                - {rule: "!has(self.map) || self.map.all(key, key.startsWith('a-'))"}
                - {rule: "!has(self.map) || self.map.all(key, value, value != '')"}
                - {rule: "!has(self.items) || self.items.exists(item, item.id == 1)"}
---
metadata: {name: gizmos.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gizmo, plural: gizmos}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties: {both: {type: string, default: stored}, old: {type: string, default: stored}, late: {type: string}}
  - name: v2
    served: true
    storage: false
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties: {both: {type: string}, new: {type: string}, late: {type: string, default: served}}
---
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - {name: v0, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  - name: v1
    served: true
    storage: false
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, required: [spec], properties: {spec: {type: object}, status: {type: object, properties: {count: {type: integer}}}}}}
