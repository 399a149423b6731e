//! `#[derive(Tree)]`, which the `sparsa` crate exports and documents.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Field, Fields, LitStr, parse_macro_input, parse_quote};

/// Implements `Tree` for a struct or an enum whose fields are trees.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// What `#[tree(...)]` says about a field.
#[derive(Default)]
struct Options {
    skip: bool,
    rename: Option<LitStr>,
}

impl Options {
    fn of(field: &Field) -> syn::Result<Self> {
        let mut options = Self::default();
        for attribute in field.attrs.iter().filter(|own| own.path().is_ident("tree")) {
            attribute.parse_nested_meta(|option| {
                if option.path.is_ident("skip") {
                    options.skip = true;
                } else if option.path.is_ident("rename") && field.ident.is_some() {
                    options.rename = Some(option.value()?.parse()?);
                } else {
                    return Err(option.error("expected `skip`, or `rename` on a named field"));
                }
                Ok(())
            })?;
        }
        Ok(options)
    }
}

fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let variants: Vec<(TokenStream, &Fields)> = match &input.data {
        Data::Struct(data) => vec![(quote!(Self), &data.fields)],
        Data::Enum(data) => {
            let path = |name: &Ident| quote!(Self::#name);
            data.variants.iter().map(|own| (path(&own.ident), &own.fields)).collect()
        }
        Data::Union(_) => return Err(syn::Error::new(input.span(), "a union cannot be a tree")),
    };
    let arms = variants.iter().map(|(path, fields)| arm(path, fields));
    let arms = arms.collect::<syn::Result<Vec<_>>>()?;

    // A bound on the type of a field that is walked would not terminate for a recursive type.
    let parameters: Vec<_> = input.generics.type_params().map(|own| own.ident.clone()).collect();
    for field in variants.iter().flat_map(|(_, fields)| fields.iter()) {
        let (skip, own) = (Options::of(field)?.skip, &field.ty);
        for parameter in parameters.iter().filter(|name| mentions(own.to_token_stream(), name)) {
            input.generics.make_where_clause().predicates.push(match skip {
                true => parse_quote!(#own: ::core::clone::Clone),
                false => parse_quote!(#parameter: ::sparsa::Tree),
            });
        }
    }
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #generics ::sparsa::Tree for #name #arguments #bounds {
            fn walk(&self, walker: &mut ::sparsa::Walker) -> Self {
                match *self { #(#arms)* }
            }
        }
    })
}

/// The arm of a `match` that rebuilds one variant.
fn arm(path: &TokenStream, fields: &Fields) -> syn::Result<TokenStream> {
    let bindings: Vec<_> = (0..fields.len()).map(|place| format_ident!("field{place}")).collect();
    let walker = format_ident!("walker");
    let rebuilt = fields.iter().zip(&bindings).map(|(field, binding)| {
        let (options, own) = (Options::of(field)?, &field.ty);
        let name = field.ident.as_ref().map(|name| name.unraw().to_string());
        // The span makes the compiler point at the field whose type lacks a trait.
        Ok(match (options.skip, options.rename.map(|name| name.value()).or(name)) {
            (true, _) => quote_spanned!(own.span()=> ::core::clone::Clone::clone(#binding)),
            (false, Some(name)) => quote!(#walker.field::<#own>(#name, #binding)),
            (false, None) => quote!(#walker.item::<#own>(#binding)),
        })
    });
    let rebuilt = rebuilt.collect::<syn::Result<Vec<_>>>()?;
    let members: Vec<_> = fields.members().collect();
    Ok(quote!(#path { #(#members: ref #bindings),* } => #path { #(#members: #rebuilt),* },))
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(found) => found == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}
