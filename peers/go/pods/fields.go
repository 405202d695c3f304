package main

// managedFields, close to what the server writes: every field that is set, and a list's items by their merge key.

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func managedBy(manager, apiVersion string, object any) metav1.ManagedFieldsEntry {
	fields := &metav1.FieldsV1{}
	check(fields.UnmarshalJSON(appendSet(make([]byte, 0, 4096), reflect.ValueOf(object), "", false)))
	return metav1.ManagedFieldsEntry{
		Manager: manager, APIVersion: apiVersion, Operation: metav1.ManagedFieldsOperationUpdate, FieldsType: "FieldsV1", FieldsV1: fields,
	}
}

// The structs that have one owner as a whole.
var indivisible = map[string]bool{
	"Time": true, "Quantity": true, "IntOrString": true, "LabelSelector": true, "OwnerReference": true,
	"ObjectFieldSelector": true, "SecretKeySelector": true,
}

// appendSet writes the fields under a value. With itself, the set says that the value is owned too.
func appendSet(out []byte, value reflect.Value, mergeKey string, itself bool) []byte {
	out = append(out, '{')
	empty := len(out)
	member := func(name string, inner reflect.Value, mergeKey string) {
		if len(out) == empty && itself {
			out = append(out, `".":{}`...)
		}
		if len(out) > empty {
			out = append(out, ',')
		}
		out = append(append(append(out, '"'), name...), `":`...)
		out = appendSet(out, inner, mergeKey, inner.Kind() != reflect.Struct || name[0] == 'k')
	}
	switch value = reflect.Indirect(value); value.Kind() {
	case reflect.Struct:
		if !indivisible[value.Type().Name()] {
			for _, field := range fieldsOf(value.Type()) {
				if inner := value.FieldByIndex(field.index); !inner.IsZero() {
					member(field.member, inner, field.mergeKey)
				}
			}
		}
	case reflect.Map:
		keys := value.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			member("f:"+key.String(), reflect.ValueOf(true), "")
		}
	case reflect.Slice:
		if mergeKey != "" {
			fields := fieldsOf(value.Type().Elem())
			key := fields[slices.IndexFunc(fields, func(field field) bool { return field.member[2:] == mergeKey })]
			for _, item := range value.Seq2() {
				member(`k:{\"`+mergeKey+`\":`+quoted(item.FieldByIndex(key.index))+"}", item, "")
			}
		}
	}
	return append(out, '}')
}

func quoted(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return `\"` + key.String() + `\"`
	}
	return fmt.Sprint(key)
}

type field struct {
	member, mergeKey string
	index            []int
}

var knownFields sync.Map

// fieldsOf gives a struct's fields as its JSON has them, in the order of their names.
func fieldsOf(structure reflect.Type) []field {
	if known, found := knownFields.Load(structure); found {
		return known.([]field)
	}
	var fields []field
	for declared := range structure.Fields() {
		name, _, _ := strings.Cut(declared.Tag.Get("json"), ",")
		if name != "" {
			fields = append(fields, field{"f:" + name, declared.Tag.Get("patchMergeKey"), declared.Index})
			continue
		}
		for _, inlined := range fieldsOf(declared.Type) {
			inlined.index = slices.Concat(declared.Index, inlined.index)
			fields = append(fields, inlined)
		}
	}
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.member, b.member) })
	knownFields.Store(structure, fields)
	return fields
}
