//! What a host asks about a field's dimensions, in order to find its statistics.

use super::joined::JoinedFields;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::recipe::FieldRecipe;

impl FieldRecipe {
    /// The values that the field `name` takes of its stored fields, counted through them side by side. Absent: all.
    #[doc(hidden)]
    pub fn picks(&self, name: &str, catalog: &Catalog) -> Result<Option<Vec<usize>>> {
        Ok(JoinedFields::of_field(name, self, catalog)?.picks)
    }

    /// The positions of the dimensions in `relative.absolute`.
    #[doc(hidden)]
    pub fn absolute_dimensions(&self, name: &str, catalog: &Catalog) -> Result<Vec<usize>> {
        JoinedFields::of_field(name, self, catalog)?
            .positions(self.relative.as_ref().map_or(&[], |rule| &rule.absolute))
    }
}
